"""Games over the parts of a prompt: conversations, players, absence, values and backends."""
