"""What any program might need. Nothing here knows about models."""
