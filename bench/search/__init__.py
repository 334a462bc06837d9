"""What a search is given, the ledger of its queries, and the judge."""
