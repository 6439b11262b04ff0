"""What the formats share: finding files, and reading their JSON, fields, units and chats."""
