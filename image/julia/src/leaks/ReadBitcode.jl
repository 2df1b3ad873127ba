"The reference for the scan: reads the bitcode that Julia wrote for an image."
module ReadBitcode

using ..DeviceSymbols: Leak, UNRESOLVED, external_leak, leaks_in_text!, shared_memory_leak
using ..LibLLVM: Handle, LLVM, take_message, with_module
using ..Protocol: reply

struct Request
    file::String
end

"Call the LLVM function `name`, which takes one handle."
macro llvm(name::Symbol, result::Any, handle::Any)
    return :(ccall(($(QuoteNode(name)), LLVM), $(esc(result)), (Handle,), $(esc(handle))))
end

"The items of one of LLVM's linked lists."
function items(first::Handle, next::Function)::Vector{Handle}
    found = Handle[]
    while first != C_NULL
        push!(found, first)
        first = next(first)
    end
    return found
end

function functions(mod::Handle)::Vector{Handle}
    return items(
        @llvm(LLVMGetFirstFunction, Handle, mod),
        f -> @llvm(LLVMGetNextFunction, Handle, f),
    )
end
function variables(mod::Handle)::Vector{Handle}
    return items(@llvm(LLVMGetFirstGlobal, Handle, mod), g -> @llvm(LLVMGetNextGlobal, Handle, g))
end
function blocks(f::Handle)::Vector{Handle}
    return items(
        @llvm(LLVMGetFirstBasicBlock, Handle, f),
        b -> @llvm(LLVMGetNextBasicBlock, Handle, b),
    )
end
function instructions(b::Handle)::Vector{Handle}
    return items(
        @llvm(LLVMGetFirstInstruction, Handle, b),
        i -> @llvm(LLVMGetNextInstruction, Handle, i),
    )
end
function uses(value::Handle)::Vector{Handle}
    return items(@llvm(LLVMGetFirstUse, Handle, value), u -> @llvm(LLVMGetNextUse, Handle, u))
end
name_of(value::Handle)::String = unsafe_string(@llvm(LLVMGetValueName, Ptr{UInt8}, value))
is_declaration(value::Handle)::Bool = @llvm(LLVMIsDeclaration, Cint, value) != 0

const EXTERNAL_WEAK_LINKAGE = Cint(12)

"The functions that use `value`, directly or inside a constant expression."
function users(value::Handle)::Vector{Handle}
    found = Handle[]
    for use in uses(value)
        user = @llvm(LLVMGetUser, Handle, use)
        if @llvm(LLVMIsAInstruction, Handle, user) != C_NULL
            push!(
                found,
                @llvm(
                    LLVMGetBasicBlockParent,
                    Handle,
                    @llvm(LLVMGetInstructionParent, Handle, user),
                ),
            )
        elseif @llvm(LLVMIsAConstantExpr, Handle, user) != C_NULL
            append!(found, users(user))
        end
    end
    return unique!(found)
end

function source_of(f::Handle)::Tuple{String, Int}
    length = Ref{Cuint}(0)
    file = ccall((:LLVMGetDebugLocFilename, LLVM), Ptr{UInt8}, (Handle, Ptr{Cuint}), f, length)
    return file == C_NULL ? "" : unsafe_string(file, length[]),
        Int(@llvm(LLVMGetDebugLocLine, Cuint, f))
end

"What the shards of one image hold together."
struct Contents
    "Each function that was defined, with its file and line where it has debug information."
    defined::Dict{String, Tuple{String, Int}}
    "For each function of an `llvmcall`, one that calls it."
    caller::Dict{String, String}
    "A leak, the function that it is in, and whether a definition in another shard would excuse it."
    sites::Vector{Tuple{Leak, String, Bool}}
end

function read_shard!(contents::Contents, mod::Handle)
    for value in vcat(functions(mod), variables(mod))
        name = name_of(value)
        leak = nothing
        if !is_declaration(value)
            contents.defined[name] = source_of(value)
            space = @llvm(LLVMGetPointerAddressSpace, Cuint, @llvm(LLVMTypeOf, Handle, value))
            space == 3 && (leak = shared_memory_leak(name))
            if @llvm(LLVMIsAFunction, Handle, value) != C_NULL && isempty(contents.defined[name][1])
                foreach(user -> contents.caller[name] = name_of(user), users(value))
            end
        elseif @llvm(LLVMGetLinkage, Cint, value) != EXTERNAL_WEAK_LINKAGE
            leak = external_leak(name)
        end
        leak === nothing && continue
        for user in users(value)
            push!(contents.sites, (leak, name_of(user), is_declaration(value)))
        end
    end
    for f in functions(mod), block in blocks(f), instruction in instructions(block)
        @llvm(LLVMIsACallInst, Handle, instruction) == C_NULL && continue
        callee = @llvm(LLVMGetCalledValue, Handle, instruction)
        @llvm(LLVMIsAInlineAsm, Handle, callee) == C_NULL && continue
        leaks = Leak[]
        leaks_in_text!(leaks, take_message(@llvm(LLVMPrintValueToString, Ptr{UInt8}, callee)))
        foreach(leak -> push!(contents.sites, (leak, name_of(f), false)), leaks)
    end
end

"""
The Julia function that `name` belongs to. The body of an `llvmcall` is a helper with no debug
information.
"""
function owner_of(contents::Contents, name::String)::String
    for _ in 1:16
        isempty(first(get(contents.defined, name, ("", 0)))) || break
        name = get(contents.caller, name, replace(name, r"u\d+$" => ""))
    end
    return name
end

"""
Call `f` with each member of the writer's `ar` archive, but for the large one that holds only the
image's heap.
"""
function each_shard(f::Function, path::String)
    open(path) do io
        skip(io, 8)
        while !eof(io)
            header = String(read(io, 60))
            size = parse(Int, header[49:58])
            startswith(header, "sysimg") ? skip(io, size) : f(read(io, size))
            skip(io, size % 2)
        end
    end
end

const JULIA_SYMBOLS = r"^(i?jl_|j\d*_|j1_|jsys\d*_|julia_|japi\d_|jfptr_|tojlinvoke|small_typeof|_?_?tls)"

function main(request::Request)
    contents = Contents(Dict(), Dict(), [])
    each_shard(request.file) do bytes
        view(bytes, 1:min(2, length(bytes))) == b"BC" &&
            with_module(mod -> read_shard!(contents, mod), bytes)
    end
    isempty(contents.defined) && error("no bitcode could be read from $(request.file)")
    found = NamedTuple[]
    for (leak, user, excusable) in contents.sites
        excusable && haskey(contents.defined, leak.symbol) && continue
        # Julia declares its own runtime's functions and its cross-references, and resolves them
        # later.
        leak.cause == UNRESOLVED && occursin(JULIA_SYMBOLS, leak.symbol) && continue
        owner = owner_of(contents, user)
        file, line = get(contents.defined, owner, ("", 0))
        method = replace(owner, r"^(julia|japi\d)_|_\d+$" => "")
        push!(found, (; leak.cause, leak.symbol, method, file, line))
    end
    return reply(sort!(unique!(found); by = leak -> (leak.file, leak.line, leak.symbol)))
end

end
