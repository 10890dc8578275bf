"""The images that a user gives: folders, lists and their labels."""
