"""The HTML report and its figures. This layer returns text and bytes, and opens no file."""
