"""JSON messages on a byte stream, as agent hosts and extensions exchange them."""
