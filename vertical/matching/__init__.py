"""Finding the people that all silos have, without showing anyone else's id."""
