"""How each op runs: row arithmetic on the host, then a primitive."""
