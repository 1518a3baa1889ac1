"""Work over stored data that a person or a schedule starts."""
