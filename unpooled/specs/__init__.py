"""What an analyst asks for. Specs are data, never code, and each silo checks them again."""
