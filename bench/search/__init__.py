"""What a search is given, the views that it runs on, the ledger of its queries, and the judge."""
