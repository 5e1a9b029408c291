"""The user's arguments: checked, cut into blocks and placed on devices."""
