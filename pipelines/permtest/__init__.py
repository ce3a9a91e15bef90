"""From a study's sequences to a folder of results and its report."""
