"""The `covert-logits` command. Subcommands import what they need when they run."""
