# For `SparseArrays.CHOLMOD` in a trimmed image. Its own `__init__` also checks the library's
# version, and logs.

@eval function __init__()
    $(
        map((:malloc, :calloc, :realloc, :free)) do name
            setter = QuoteNode(Symbol(:SuiteSparse_config_, name, :_func_set))
            julias = QuoteNode(Symbol(:jl_, name))
            :(ccall(($setter, :libsuitesparseconfig), Cvoid, (Ptr{Cvoid},), cglobal($julias)))
        end...
    )
    return nothing
end
