"""From scans or profile tables to a study's sequences."""
