"""What an encoder is for: classes, tags and links."""
