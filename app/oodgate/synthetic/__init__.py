"""Images that oodgate makes up or damages, to try a gate on."""
