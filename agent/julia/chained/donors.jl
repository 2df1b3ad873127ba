# Describes each donor: a loaded library whose machine code the new image will borrow. A description is
# made of ordinary objects, so Julia's writer stores it. `embedded/stub/src/chain.rs` reads it at start-up.

"What a function of a donor is to its `CodeInstance`. The stub's `Role` has the same numbers."
const UNUSED, WRAPPER, SPECIALISED, BOXED, BOXED_WITH_STATIC_PARAMETERS, OPAQUE_CLOSURE = 0x0:0x5

"A sysimage or package image that Julia has loaded."
struct Library
    file::String
    owner::Module
    base::Address
    image::Address
    heap::Address
    heap_size::Int
end

struct Donors
    "The stub's `Donor` for each."
    descriptions::Vector{Any}
    "What jlkiln must copy beside the image."
    copies::Vector{Table}
    "For each, the `CodeInstance` of each of its functions, or `nothing`."
    code_instances::Vector{Vector{Any}}
    "All of those together."
    borrowed::IdSet{CodeInstance}
    "The same by the address of that code."
    by_address::Dict{UInt,CodeInstance}
end

Donors()::Donors = Donors([], Table[], Vector{Any}[], IdSet{CodeInstance}(), Dict{UInt,CodeInstance}())

function expect(holds::Bool, library::Library, what::String)::Nothing
    holds || error("the tables of $(nameof(library.owner))'s image are not as expected: $what")
    return nothing
end

as_svec(items::Vector{Any})::Core.SimpleVector = Core._apply_iterate(iterate, Core.svec, items)

"The file that holds `at` and the address that it is loaded at, or `nothing`."
function file_at(at::Address)::Union{Tuple{String,Address},Nothing}
    found = fill(Address(0), 4)
    ccall(:dladdr, Cint, (Address, Ptr{Address}), at, found) == 0 && return nothing
    return unsafe_string(found[1]), found[2]
end

"The start and end of each image's and each cache's objects. Julia's own sysimage was loaded first."
function loaded_heaps(layout::Table)::Vector{Pair{Address,Address}}
    list = cglobal(:jl_linkage_blobs, UInt8)
    bounds = field(list, layout["heap"], "loaded_heaps")
    return [pointer_at(bounds + 8index) => pointer_at(bounds + 8(index + 1)) for index in 0:2:int_at(list)-1]
end

"A cache that has no machine code is no library, and is read into ordinary memory."
function heaps_without_code(layout::Table)::Vector{Pair{Address,Address}}
    return filter(heap -> file_at(first(heap)) === nothing, loaded_heaps(layout))
end

function loaded_libraries(layout::Table)::Vector{Library}
    modules = append!(Module[Base], Base.loaded_modules_array())
    libraries = Library[]
    for (heap, heap_end) in loaded_heaps(layout)
        place = file_at(heap)
        place === nothing && continue
        file, base = place
        handle = Base.Libc.Libdl.dlopen(file)
        owner = modules[findfirst(mod -> heap <= address_of(mod) < heap_end, modules)]
        size = int_at(symbol(handle, :jl_system_image_size))
        push!(libraries, Library(file, owner, base, symbol(handle, :jl_image_pointers), heap, size))
    end
    return libraries
end

function read_header(library::Library, layout::Table)::@NamedTuple{shards::Int, functions::Int, slots::Int}
    header = field(library.image, layout["image"], "header")
    expect(int32_at(header) == layout["image"]["version"], library, "their version")
    return (shards = int32_at(header, 1), functions = int32_at(header, 2), slots = int32_at(header, 3))
end

function shards(library::Library, layout::Table)::Vector{Address}
    first_shard = field(library.image, layout["image"], "shards")
    size = layout["shard"]["size"]::Int
    return Address[first_shard + size * index for index in 0:read_header(library, layout).shards-1]
end

"The stub copies these from the new image to each donor, so Julia must have made them alike in all."
function check_shared_runtime(library::Library, stock::Library, layout::Table)::Nothing
    image = layout["image"]::Table
    own_variables = field(library.image, image, "task_variables")
    stock_variables = field(stock.image, image, "task_variables")
    for index in 0:image["task_variable_count"]::Int-1
        is_same = int_at(pointer_at(own_variables + 8index)) == int_at(pointer_at(stock_variables + 8index))
        expect(is_same, library, "the way to the current task")
    end
    types = field(library.image, image, "small_types")
    size = image["small_types_size"]::Int
    difference = ccall(:memcmp, Cint, (Address, Address, Csize_t), types, cglobal(:jl_small_typeof, UInt8), size)
    return expect(difference == 0, library, "the small types")
end

"For each slot, its object or the `CodeInstance` that it calls, and which of the two that is."
function read_slots(library::Library, donors::Donors, layout::Table)::Tuple{Vector{Any},Vector{UInt8}}
    table = layout["shard"]::Table
    count = read_header(library, layout).slots
    values = Vector{Any}(undef, count)
    is_call = zeros(UInt8, count)
    for shard in shards(library, layout)
        offsets = field(shard, table, "slots")
        numbers = field(shard, table, "slot_ids")
        origin = haskey(table, "slot_origin") ? field(shard, table, "slot_origin") : offsets
        for index in 1:int32_at(offsets)
            value = pointer_at(origin + int32_at(offsets, index))
            number = int32_at(numbers, index - 1) + 1
            callee = get(donors.by_address, UInt(value), nothing)
            is_call[number] = callee !== nothing
            values[number] = callee === nothing ? unsafe_pointer_to_objref(value) : callee
        end
    end
    expect(all(number -> isassigned(values, number), 1:count), library, "the slots")
    return values, is_call
end

"Where the section of the heap with a word for each function lies, and how many words it has."
function function_section(library::Library, layout::Table)::Tuple{Address,Int}
    offset = 0
    size = 0
    for alignment::Int in layout["heap"]["section_alignments"]
        offset += size
        expect(0 <= offset < library.heap_size, library, "the sections of the heap")
        size = int_at(library.heap + offset)
        offset = cld(offset + 8, alignment) * alignment
    end
    return library.heap + offset, size ÷ 8
end

"Where the bytes at `at` lie in the library's file, by its ELF program headers."
function file_offset(library::Library, at::Address)::Int
    PT_LOAD = 1
    headers = library.base + int_at(library.base + 32)
    for index in 0:(int32_at(library.base + 56) % UInt16)-1
        header = headers + 56index
        inside = Int(at - library.base) - int_at(header + 16)
        if int32_at(header) == PT_LOAD && 0 <= inside < int_at(header + 32)
            return int_at(header + 8) + inside
        end
    end
    error("no segment of $(library.file) holds its heap")
end

function role_of(instance::CodeInstance)::UInt8
    wrapper = instance.invoke
    wrapper == unsafe_load(cglobal(:jl_fptr_args_addr, Ptr{Cvoid})) && return BOXED
    wrapper == unsafe_load(cglobal(:jl_fptr_sparam_addr, Ptr{Cvoid})) && return BOXED_WITH_STATIC_PARAMETERS
    wrapper == unsafe_load(cglobal(:jl_f_opaque_closure_call_addr, Ptr{Cvoid})) && return OPAQUE_CLOSURE
    return SPECIALISED
end

"For each function, its `CodeInstance`, its role, and the method that backtraces name it by."
function read_functions!(donors::Donors, library::Library, layout::Table)::Tuple{Vector{Any},Vector{UInt8},Any}
    section, count = function_section(library, layout)
    expect(count <= read_header(library, layout).functions, library, "the number of functions")
    # In the file, each word is the offset of a `CodeInstance`, inverted for a wrapper.
    offsets = Vector{Int}(undef, count)
    open(file -> read!(seek(file, file_offset(library, section)), offsets), library.file)
    flags = layout["code_instance"]["flags"]::Int
    ready = layout["code_instance"]["ready"]::Int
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
        push!(donors.borrowed, instance)
        donors.by_address[UInt(instance.specptr)] = instance
    end
    # In memory, Julia has replaced each word with the method, or with null.
    methods = ccall(:jl_alloc_svec, Any, (Csize_t,), count)
    GC.@preserve methods unsafe_copyto!(address_of(methods) + 8, section, 8count)
    return instances, roles, methods
end

"Where the heap holds its module's build id. Nothing rewrites that, neither Julia nor an installer."
function build_id_offset(library::Library, build_id::UInt64)::Int
    start = address_of(library.owner)
    offset = findfirst(offset -> int_at(start + offset - 1) % UInt64 == build_id, 1:1024)
    expect(offset !== nothing, library, "the build id")
    return Int(start - library.heap) + offset - 1
end

"Two extensions may have the same name, so a copy is named by its UUID as well."
function copy_name(library::Library)::String
    id = Base.PkgId(library.owner)
    return id.uuid === nothing ? "$(id.name).so" : "$(id.name)-$(first(string(id.uuid), 8)).so"
end

"""
Describe every loaded image that has machine code.

Each is copied to `request["donor_folder"]`, beside the new image. Julia's own sysimage is used where it
lies instead, unless `request["copy_stock"]` is set.
"""
function describe_donors(request::Table)::Donors
    layout = request["layout"]::Table
    donors = Donors()
    libraries = loaded_libraries(layout)
    stock = first(libraries)
    for library in libraries
        read_header(library, layout).functions == 0 && continue
        check_shared_runtime(library, stock, layout)
        slot_values, slot_is_call = read_slots(library, donors, layout)
        instances, roles, methods = read_functions!(donors, library, layout)
        push!(donors.code_instances, instances)
        build_id = Base.module_build_id(library.owner) % UInt64
        is_julias_own = library === stock && !request["copy_stock"]
        # A copy keeps nothing of its heap but the id, which jlkiln puts first.
        offset = is_julias_own ? build_id_offset(library, build_id) : 0
        path = is_julias_own ? "julia/sys.so" : request["donor_folder"] * "/" * copy_name(library)
        if !is_julias_own
            push!(donors.copies, Table("file" => library.file, "copy" => path, "build_id" => build_id))
        end
        push!(donors.descriptions, Core.svec(
            path, is_julias_own, library.heap_size, offset, build_id,
            as_svec(slot_values), String(slot_is_call), as_svec(instances), String(roles), methods,
        ))
    end
    return donors
end
