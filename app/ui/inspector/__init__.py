"""What lies behind a reply: its rounds, its charts and its speed."""
