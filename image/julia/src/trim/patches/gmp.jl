# For `Base.GMP` in a trimmed image. Its own `__init__` parses the library's version, which cannot
# be trimmed.

function __init__()
    allocate = cglobal(:jl_gc_counted_malloc)
    resize = cglobal(:jl_gc_counted_realloc_with_old_size)
    free = cglobal(:jl_gc_counted_free_with_size)
    @ccall libgmp.__gmp_set_memory_functions(
        allocate::Ptr{Cvoid},
        resize::Ptr{Cvoid},
        free::Ptr{Cvoid},
    )::Cvoid
    # The pointers in these two constants did not survive the image.
    for (number, limbs, digits) in ((ZERO, 0, Ptr{Limb}(0)), (ONE, 1, pointer(_ONE)))
        number.alloc = limbs
        number.size = limbs
        number.d = digits
    end
    ALLOC_OVERFLOW_FUNCTION[] = report_overflows()
    return nothing
end

# Only Julia's own build of GMP can throw where a number is too large. Returns whether this is one.
function report_overflows()::Bool
    handler = cglobal(:jl_throw_out_of_memory_error)
    try
        @ccall libgmp.__gmp_set_alloc_overflow_function(handler::Ptr{Cvoid})::Cvoid
        return true
    catch exception
        exception isa ErrorException || rethrow()
        return false
    end
end
