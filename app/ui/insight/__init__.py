"""What lies behind a reply: its rounds, its charts and the verdict on its speed."""
