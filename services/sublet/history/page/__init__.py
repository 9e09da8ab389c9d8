"""The live page: `follower` keeps a view current, `render` fills in page.html, and `server` serves it."""
