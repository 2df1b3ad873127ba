# A prelinked image includes this when it starts with `JLKILN_PROBE` set. It checks what prelinking
# has assumed of this Julia.

address_of(@nospecialize(value::Any))::Ptr{Cvoid} = ccall(:jl_value_ptr, Ptr{Cvoid}, (Any,), value)

address_of(Core.nothing) == unsafe_load(cglobal(:jl_nothing, Ptr{Cvoid})) ||
    error("the image has a `nothing` of its own")

current_task().queue === nothing || error("the root task has a `nothing` of its own")

for name in names(Core)
    Symbol(String(name)) === name || error("the image has a symbol `$name` of its own")
end

"Returns an object that only the image's heap keeps alive."
function plant_object()::WeakRef
    push!(Base.include_callbacks, Any[])
    return WeakRef(last(Base.include_callbacks))
end

const PLANTED = plant_object()
GC.gc()
GC.gc()
PLANTED.value === nothing && error("the collector does not see the image's objects")
