"""Model clients, prices, and the ledger that books every call."""
