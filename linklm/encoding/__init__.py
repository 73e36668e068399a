"""From texts and links to vectors."""
