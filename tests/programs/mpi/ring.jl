# ring.c, calling MPI as MPI.jl does: by ccall, into a library that Julia loads. Argument: its name.
using Libdl

const libmpi = ARGS[1]
const open_mpi = dlsym(dlopen(libmpi), :ompi_mpi_comm_world; throw_error = false) !== nothing
const Handle = open_mpi ? Ptr{Cvoid} : Cint
handle(symbol, mpich_value) = open_mpi ? dlsym(dlopen(libmpi), symbol) : Cint(mpich_value)

const WORLD = handle(:ompi_mpi_comm_world, 0x44000000)
const INT = handle(:ompi_mpi_int, 0x4c000405)
const SUM = handle(:ompi_mpi_op_sum, 0x58000003)
const ANY_SOURCE = open_mpi ? -1 : -2
const IN_PLACE = Ptr{Cvoid}(open_mpi ? 1 : -1)

function ring()
    duplicate, request = Ref{Handle}(), Ref{Handle}()
    rank, size, received, total, flag = (Ref{Cint}(0) for _ in 1:5)
    status = zeros(Cint, 8)
    @ccall libmpi.MPI_Init(C_NULL::Ptr{Cvoid}, C_NULL::Ptr{Cvoid})::Cint
    @ccall libmpi.MPI_Comm_dup(WORLD::Handle, duplicate::Ptr{Handle})::Cint
    comm = duplicate[]
    @ccall libmpi.MPI_Comm_rank(comm::Handle, rank::Ptr{Cint})::Cint
    @ccall libmpi.MPI_Comm_size(comm::Handle, size::Ptr{Cint})::Cint
    for turn in 0:4
        @ccall libmpi.MPI_Irecv(received::Ptr{Cint}, 1::Cint, INT::Handle, ANY_SOURCE::Cint,
                                turn::Cint, comm::Handle, request::Ptr{Handle})::Cint
        @ccall libmpi.MPI_Send(rank::Ptr{Cint}, 1::Cint, INT::Handle,
                               ((rank[] + 1) % size[])::Cint, turn::Cint, comm::Handle)::Cint
        @ccall libmpi.MPI_Wait(request::Ptr{Handle}, status::Ptr{Cint})::Cint
        total[] += received[]
    end
    for _ in 1:3
        @ccall libmpi.MPI_Allreduce(IN_PLACE::Ptr{Cvoid}, total::Ptr{Cint}, 1::Cint, INT::Handle,
                                    SUM::Handle, comm::Handle)::Cint
    end
    @ccall libmpi.MPI_Iprobe(ANY_SOURCE::Cint, 0::Cint, comm::Handle, flag::Ptr{Cint},
                             status::Ptr{Cint})::Cint
    @ccall libmpi.MPI_Barrier(comm::Handle)::Cint
    @ccall libmpi.MPI_Comm_free(duplicate::Ptr{Handle})::Cint
    rank[] == 0 && println(total[])
    @ccall libmpi.MPI_Finalize()::Cint
end

ring()
