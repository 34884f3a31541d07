package agentapi

// RestoringFilesOption is a prctl option that only Cubby's gVisor runtime implements, and accepts only from the agent.
// With the argument 1 it raises the limit on the number of files, so that a snapshot over the limit is restored whole.
// With 0 it lowers the limit again, but not below the current number of files.
const RestoringFilesOption = 0x43554259

// MountVolumesOption is another such option. It mounts VolumesDir, if the host has just begun to serve that.
const MountVolumesOption = RestoringFilesOption + 1
