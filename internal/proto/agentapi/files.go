package agentapi

// RestoringFilesOption is an option of prctl that only Cubby's gVisor knows, and
// takes only from the agent. With the argument 1 it raises the limit on files,
// so that saved files which pass it come back whole. With 0 it lowers the limit
// again, but not below the files that are there.
const RestoringFilesOption = 0x43554259
