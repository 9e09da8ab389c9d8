"""A tenant's own pods, which a Pool's selector has. Others create them, and Sublet only admits them."""
