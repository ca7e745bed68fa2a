"""The ledger's tables. Each version is the statements that lead to it from the one before."""

# Payloads can pass 64 bits, so they are decimal text. Times sort as text.
_STEPS = (
    (
        """CREATE TABLE responses (
            id {row_id}, key_id {text} NOT NULL, payload {text}, request_id {text} NOT NULL,
            time {text} NOT NULL, model {text} NOT NULL, caller {text}, num_tokens INTEGER,
            evidence_bits {real})""",
        "CREATE INDEX by_payload ON responses (key_id, payload{in_order})",
        """CREATE TABLE callers (
            key_id {text} NOT NULL, caller {text} NOT NULL, payload {text} NOT NULL,
            PRIMARY KEY (key_id, caller))""",
        """CREATE TABLE counters (
            key_id {text} NOT NULL, numbers {text} NOT NULL, origin {text} NOT NULL,
            issued BIGINT NOT NULL, PRIMARY KEY (key_id, numbers))""",
    ),
    (
        *(
            f"ALTER TABLE responses ADD COLUMN {column}"
            for column in (
                "choice INTEGER",
                "chance_with_key {real}",
                "chance_with_model {real}",
                "mode {text}",
                "floor {text}",
                "covert_id {text}",
                "imported_as {text}",
            )
        ),
        "CREATE UNIQUE INDEX by_import ON responses (imported_as) WHERE imported_as IS NOT NULL",
        """CREATE TABLE retired (
            key_id {text} NOT NULL, payload {text} NOT NULL, PRIMARY KEY (key_id, payload))""",
    ),
)
VERSION = len(_STEPS)


def upgrade_from(version: int, **dialect: str) -> list[str]:
    """Version 0 is an empty database."""
    return [statement.format(**dialect) for step in _STEPS[version:] for statement in step]
