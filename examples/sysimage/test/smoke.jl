using Words

@assert tally("The kiln and the Kiln") == Dict("kiln" => 2)
