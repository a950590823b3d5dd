"""The SQLite store: attempts, events, intents and advice."""
