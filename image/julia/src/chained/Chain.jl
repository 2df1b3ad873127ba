"""
What a chained image holds for its start-up code. It is made of ordinary objects, so Julia's writer
stores it. `embedded/stub/src/chain.rs` reads it.
"""
module Chain

"The variable of Base that holds it."
const CHAIN = Symbol("#jlkiln_chain")

"The fields of the stub's `Donor`, in their order."
const DONOR_FIELDS = (
    :path,
    :is_julias_own,
    :heap_size,
    :build_id_offset,
    :build_id,
    :slot_values,
    :slot_is_call,
    :code_instances,
    :roles,
    :methods,
)

as_svec(items::Vector{Any})::Core.SimpleVector = Core._apply_iterate(iterate, Core.svec, items)

"The stub's `Donor`, from a named tuple with its fields."
function store_donor(@nospecialize(fields::NamedTuple))
    return as_svec(Any[getfield(fields, name) for name in DONOR_FIELDS])
end

donor_field(donor::Core.SimpleVector, name::Symbol) = donor[findfirst(==(name), DONOR_FIELDS)]

declare_chain() = Core.eval(Base, :(global $CHAIN::Any = nothing))

"Each `CodeInstance` that the stub writes to, between two marks by which `prelink` finds them."
function borrowed_instances(donors::Vector{Any})::Core.SimpleVector
    mark = Symbol("#jlkiln_borrowed")
    items = Any[mark]
    for donor in donors, instance in donor_field(donor, :code_instances)::Core.SimpleVector
        instance === nothing || push!(items, instance)
    end
    return as_svec(push!(items, mark))
end

"The image's own slots are the `objects`, and after them the `calls`."
function store_chain(donors::Vector{Any}, objects::Integer, calls::Integer)
    for_stub = Any[Base.VERSION_STRING, as_svec(donors), UInt32(objects), UInt32(calls)]
    setglobal!(Base, CHAIN, as_svec(push!(for_stub, borrowed_instances(donors))))
end

stored_donors()::Core.SimpleVector = getglobal(Base, CHAIN)[2]

end
