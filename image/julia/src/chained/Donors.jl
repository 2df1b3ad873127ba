"Describes each donor: a loaded library whose machine code the new image will borrow."
module Donors

using Base: IdSet
using Core: CodeInstance
using ..Chain: as_svec, store_donor
using ..Layouts: Layout
using ..Libraries:
    Library,
    build_id_offset,
    check_shared_runtime,
    expect,
    file_offset,
    function_section,
    loaded_libraries,
    read_header,
    shards
using ..RawMemory: address_of, int32_at, pointer_at

# What a function of a donor is to its `CodeInstance`. The stub's `Role` has the same numbers.
const UNUSED, WRAPPER, SPECIALISED, BOXED, BOXED_WITH_STATIC_PARAMETERS, OPAQUE_CLOSURE = 0x00:0x05

"A donor that jlkiln must copy beside the image."
struct Copy
    file::String
    source::Union{String, Nothing}
    copy::String
    build_id::UInt64
end

"What the donors hold together."
struct Loan
    "The stub's `Donor` for each."
    descriptions::Vector{Any}
    copies::Vector{Copy}
    "For each, the `CodeInstance` of each of its functions, or `nothing`."
    code_instances::Vector{Vector{Any}}
    "All of those together."
    borrowed::IdSet{CodeInstance}
    "The same by the address of that code."
    by_address::Dict{UInt, CodeInstance}
end

Loan() = Loan([], Copy[], Vector{Any}[], IdSet{CodeInstance}(), Dict{UInt, CodeInstance}())

"For each slot, its object or the `CodeInstance` that it calls, and which of the two that is."
function read_slots(library::Library, loan::Loan, layout::Layout)::Tuple{Vector{Any}, Vector{UInt8}}
    table = layout.shard
    count = read_header(library, layout).slots
    values = Vector{Any}(undef, count)
    is_call = zeros(UInt8, count)
    for shard in shards(library, layout)
        offsets = pointer_at(shard + table.slots)
        numbers = pointer_at(shard + table.slot_ids)
        origin = table.slot_origin === nothing ? offsets : pointer_at(shard + table.slot_origin)
        for index in 1:int32_at(offsets)
            value = pointer_at(origin + int32_at(offsets, index))
            number = int32_at(numbers, index - 1) + 1
            callee = get(loan.by_address, UInt(value), nothing)
            is_call[number] = callee !== nothing
            values[number] = callee === nothing ? unsafe_pointer_to_objref(value) : callee
        end
    end
    expect(all(number -> isassigned(values, number), 1:count), library, "the slots")
    return values, is_call
end

function role_of(instance::CodeInstance)::UInt8
    wrapper = instance.invoke
    wrapper == unsafe_load(cglobal(:jl_fptr_args_addr, Ptr{Cvoid})) && return BOXED
    wrapper == unsafe_load(cglobal(:jl_fptr_sparam_addr, Ptr{Cvoid})) &&
        return BOXED_WITH_STATIC_PARAMETERS
    wrapper == unsafe_load(cglobal(:jl_f_opaque_closure_call_addr, Ptr{Cvoid})) &&
        return OPAQUE_CLOSURE
    return SPECIALISED
end

"For each function, its `CodeInstance`, its role, and the method that backtraces name it by."
function read_functions!(loan::Loan, library::Library, layout::Layout)
    section, count = function_section(library, layout)
    expect(count <= read_header(library, layout).functions, library, "the number of functions")
    # In the file, each word is the offset of a `CodeInstance`, inverted for a wrapper.
    offsets = Vector{Int}(undef, count)
    open(file -> read!(seek(file, file_offset(library, section)), offsets), library.file)
    flags = layout.code_instance.flags
    ready = layout.code_instance.ready
    instances = Vector{Any}(nothing, count)
    roles = fill(UNUSED, count)
    for (number, offset) in enumerate(offsets)
        offset == 0 && continue
        at = library.heap + (offset < 0 ? ~offset : offset)
        expect(at < section, library, "the place of a function's object")
        instance = unsafe_pointer_to_objref(at)::CodeInstance
        expect(unsafe_load(at + flags) & ready == ready, library, "the flags of a function")
        instances[number] = instance
        roles[number] = offset < 0 ? WRAPPER : role_of(instance)
        push!(loan.borrowed, instance)
        loan.by_address[UInt(instance.specptr)] = instance
    end
    # In memory, Julia has replaced each word with the method, or with null.
    methods = ccall(:jl_alloc_svec, Any, (Csize_t,), count)
    GC.@preserve methods unsafe_copyto!(address_of(methods) + 8, section, 8count)
    return instances, roles, methods
end

"Two extensions may have the same name, so a copy is named by its UUID as well."
function copy_name(library::Library)::String
    id = Base.PkgId(library.owner)
    return id.uuid === nothing ? "$(id.name).so" : "$(id.name)-$(first(string(id.uuid), 8)).so"
end

"""
Describe every loaded image that has machine code.

Each is copied to `folder`, beside the new image. Julia's own sysimage is used where it
lies instead, unless `copy_stock` is set.
"""
function describe_donors(layout::Layout, folder::String, copy_stock::Bool)
    loan = Loan()
    libraries = loaded_libraries(layout)
    stock = first(libraries)
    for library in libraries
        read_header(library, layout).functions == 0 && continue
        check_shared_runtime(library, stock, layout)
        slot_values, slot_is_call = read_slots(library, loan, layout)
        instances, roles, methods = read_functions!(loan, library, layout)
        push!(loan.code_instances, instances)
        build_id = Base.module_build_id(library.owner) % UInt64
        is_julias_own = library === stock && !copy_stock
        # A copy keeps nothing of its heap but the id, which jlkiln puts first.
        offset = is_julias_own ? build_id_offset(library, build_id) : 0
        path = is_julias_own ? "julia/sys.so" : folder * "/" * copy_name(library)
        if !is_julias_own
            source = library === stock ? nothing : pathof(library.owner)
            push!(loan.copies, Copy(library.file, source, path, build_id))
        end
        description = (;
            path,
            is_julias_own,
            library.heap_size,
            build_id_offset = offset,
            build_id,
            slot_values = as_svec(slot_values),
            slot_is_call = String(slot_is_call),
            code_instances = as_svec(instances),
            roles = String(roles),
            methods,
        )
        push!(loan.descriptions, store_donor(description))
    end
    return loan
end

end
