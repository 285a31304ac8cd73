"""Models on the Hugging Face hub, which are read by range and changed as they are downloaded."""
