"""Text in, a typed result out."""
