"""The Hugging Face Hub. Nothing here touches the network until it is called."""
