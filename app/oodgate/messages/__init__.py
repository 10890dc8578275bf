"""What the service's processes say to each other, in typed MessagePack and JSON. Nothing is unpickled."""
