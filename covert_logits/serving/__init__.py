"""What a marking server does beside the pick: admit, number, record. It imports no engine."""
