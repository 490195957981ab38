"""The explorer: a page in `page/`, and the JSON documents that it reads from a server or from a static site."""
