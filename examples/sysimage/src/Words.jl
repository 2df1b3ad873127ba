module Words

export tally

const COMMON = joinpath(@__DIR__, "..", "data", "common.txt")

"How often each word occurs in `text`, apart from the most common ones."
function tally(text::AbstractString)::Dict{String,Int}
    common, counts = Set(eachline(COMMON)), Dict{String,Int}()
    for word in eachsplit(lowercase(text), r"\W+"; keepempty = false)
        word in common || (counts[word] = get(counts, word, 0) + 1)
    end
    return counts
end

end
