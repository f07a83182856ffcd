"""The sets that dcorlab downloads."""
