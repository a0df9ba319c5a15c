"""Model clients, prices, and the ledger that records the usage and cost of every call."""
