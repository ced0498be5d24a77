"""Where images come from. Every reader returns references to pictures by class; none decodes them."""
