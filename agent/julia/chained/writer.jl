# Makes Julia's image writer, which runs when this process exits, emit the new code and nothing else.
# Nothing above these hooks can handle an exception, so they do as little as they can.

const CHAIN = Symbol("#jlkiln_chain")

"What the hooks need."
mutable struct Plan
    new_code::Vector{Any}
    donors::Vector{Any}
    create_native::Ptr{Cvoid}
    emit_native::Ptr{Cvoid}
    compiler_world::UInt
end

const PLAN = Plan([], [], C_NULL, C_NULL, 0)

"Code with this linkage calls into loaded images through slots, as a package image calls its dependencies."
const EXTERNAL_LINKAGE = Cint(1)

"Store the stub's `Chain`. The slots for calls come after those for objects, which are counted only now."
function store_chain(native::Ptr{Cvoid})::Ptr{Cvoid}
    # This is a count, or before 1.12 an empty list that begins with its count.
    objects = zeros(Csize_t, 32)
    ccall(:jl_get_llvm_gvs, Cvoid, (Ptr{Cvoid}, Ptr{Csize_t}, Ptr{Cvoid}), native, objects, C_NULL)
    setglobal!(Base, CHAIN, Core.svec(Base.VERSION_STRING, as_svec(PLAN.donors), UInt32(objects[1])))
    PLAN.new_code = []
    return native
end

@static if VERSION >= v"1.12-"
    function set_compiler(@nospecialize(entry::Function), world::UInt)::Nothing
        unsafe_store!(cglobal(:jl_typeinf_func, Address), address_of(entry))
        unsafe_store!(cglobal(:jl_typeinf_world, UInt), world)
        return nothing
    end

    "Stands in for the compiler while the writer infers every concrete method. Code that must run gets through."
    function decline_hints(instance::MethodInstance, world::UInt, source_mode::UInt8, trim::UInt8)::Any
        source_mode == Compiler.SOURCE_MODE_NOT_REQUIRED && return nothing
        infer = Compiler.typeinf_ext_toplevel
        return Core.invoke_in_world(PLAN.compiler_world, infer, instance, world, source_mode, trim)
    end

    "The original infers its roots, of which it gets none, and then calls `jl_emit_native`."
    function create_native(::Ptr{Cvoid}, ::Ptr{Cvoid}, ::Cint, ::Cint, world::UInt)::Ptr{Cvoid}
        set_compiler(Compiler.typeinf_ext_toplevel, PLAN.compiler_world)
        native = ccall(PLAN.create_native, Ptr{Cvoid}, (Any, Ptr{Cvoid}, Cint, Cint, UInt),
            Any[], C_NULL, 0, EXTERNAL_LINKAGE, world)
        return store_chain(native)
    end

    function emit_native(::Ptr{Cvoid}, into::Ptr{Cvoid}, parameters::Ptr{Cvoid}, ::Cint)::Ptr{Cvoid}
        return ccall(PLAN.emit_native, Ptr{Cvoid}, (Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint),
            PLAN.new_code, into, parameters, EXTERNAL_LINKAGE)
    end

    function install_hooks(layout::Table)::Nothing
        create = @cfunction(create_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, UInt))
        emit = @cfunction(emit_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Cint))
        PLAN.create_native = redirect(layout, :jl_create_native, create)
        PLAN.emit_native = redirect(layout, :jl_emit_native, emit)
        PLAN.compiler_world = unsafe_load(cglobal(:jl_typeinf_world, UInt))
        # The compiler cannot be compiled on demand, so its stand-in is called once first.
        any_instance = instance_for(Tuple{typeof(identity),Int})
        invokelatest(decline_hints, any_instance, UInt(0), Compiler.SOURCE_MODE_NOT_REQUIRED, 0x0)
        return set_compiler(decline_hints, Base.get_world_counter())
    end
else
    function create_native(
        ::Ptr{Cvoid}, ::Ptr{Cvoid}, ::Ptr{Cvoid}, policy::Cint, imaging::Cint, ::Cint, world::UInt,
    )::Ptr{Cvoid}
        native = ccall(PLAN.create_native, Ptr{Cvoid}, (Any, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, Cint, UInt),
            PLAN.new_code, C_NULL, C_NULL, policy, imaging, EXTERNAL_LINKAGE, world)
        return store_chain(native)
    end

    function install_hooks(layout::Table)::Nothing
        create = @cfunction(create_native, Ptr{Cvoid}, (Ptr{Cvoid}, Ptr{Cvoid}, Ptr{Cvoid}, Cint, Cint, Cint, UInt))
        PLAN.create_native = redirect(layout, :jl_create_native, create)
        return nothing
    end
end

Core.eval(Base, :(global $CHAIN::Any = nothing))

"Plan a chained image of what is loaded, and reply with its leaks and its donors."
function plan_chained_image(request::Request, signatures::Vector{Type})::Nothing
    announce("scan")
    donors = describe_donors(request["chain"])
    Runtime.SETTINGS.donors = String[copy["copy"] for copy in donors.copies]
    scan = Scan()
    traced = instances_for(signatures)
    roots = choose_roots(scan, donors, traced, request["chain"]["layout"])
    new_code = infer_new_code!(scan, donors, roots, traced)
    tainted = tainted_callers(scan)
    report_scan(request, scan, tainted, Table("donors" => donors.copies))
    new_count = length(scan.bodies) - length(tainted)
    println(stderr, "Functions to compile: $new_count, borrowed: $(length(donors.borrowed)).")
    PLAN.new_code = clean_part(new_code, scan, tainted)
    PLAN.donors = donors.descriptions
    return nothing
end
