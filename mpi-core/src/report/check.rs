//! The table of checks that a rule can silence.

super::table::table! {
    /// A check after which a run can go on. Its name is in users' rules, and never changes.
    Check:

    // Messages and collectives.
    Buffering "buffering" "A standard send has to return before its receive is posted."
    TypeMismatch "type-mismatch" "A receive lists other basic types than its send."
    CollectiveTypes "collective-types" "Ranks give a collective different types."
    InPlace "in-place" "Only some ranks give `MPI_IN_PLACE` where all must. Only a rule for everywhere silences it."
    EarlyReadySend "early-ready-send" "A ready send arrives before its receive is posted."
    SpareRoom "spare-room" "A rank gives a collective more room than is sent to it."
    Forbidden "forbidden" "An argument that MPI forbids and MPICH lets pass."

    // The program's memory and threads.
    BufferExtent "buffer-extent" "A buffer reaches outside its variable or heap block."
    BufferType "buffer-type" "A datatype names another type than its variable has."
    WindowMemory "window-memory" "A window's memory is freed, or its function returns, before the window is."
    ThreadLevel "thread-level" "A thread makes a call that the thread level does not allow."
    ConcurrentCollectives "concurrent-collectives" "Two threads are in collective calls on one communicator, window or file."

    // Buffers in use.
    Overlap "overlap" "A receive buffer overlaps another buffer in use."
    SendBufferChanged "send-buffer-changed" "A send's buffer is changed before it completes."

    // What is left at the end.
    LeakedRequest "leaked-request" "A request is neither completed nor freed at `MPI_Finalize`."
    LeakedHandle "leaked-handle" "A handle is never freed, which is only a warning."
    UnreceivedMessage "unreceived-message" "A message is never received."

    // Races.
    ReceiveBufferTouched "receive-buffer-touched" "A receive's buffer is used before it completes."
    OriginBuffer "origin-buffer" "A one-sided call's buffer is used before it completes."
    WindowRace "window-race" "Two accesses to a window conflict, and nothing orders them."
    OpenEpoch "open-epoch" "An epoch is left open, or a window is locked and exposed at once."
    FalseAssertion "false-assertion" "An `MPI_MODE_` assertion is false."
}
