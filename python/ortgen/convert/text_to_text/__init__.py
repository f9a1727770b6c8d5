"""Converting the encoder-decoders that turn one text into another: T5, BART and Marian."""
