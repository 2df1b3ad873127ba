using Words

tally("Whatever runs here is compiled into the image.")
