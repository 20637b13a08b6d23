"""The versions of trees that a server holds in memory."""
