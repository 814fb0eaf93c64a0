package rdmaproxy

// eventFile is the proxy's record of a host fd of events.
type eventFile struct {
	container *Container
	hostFD    uint64
	// subscriptions is what the file adds to the count of objects.
	subscriptions uint64 // guarded by Sandbox.mu
}

// addEventFile may displace the record of a file that has just been closed.
func (c *Container) addEventFile(hostFD uint64) *eventFile {
	e := &eventFile{container: c, hostFD: hostFD}
	c.sandbox.mu.Lock()
	defer c.sandbox.mu.Unlock()
	c.sandbox.eventFiles[hostFD] = e
	return e
}

func (e *eventFile) closed() {
	s := e.container.sandbox
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.eventFiles[e.hostFD] == e {
		delete(s.eventFiles, e.hostFD)
	}
	e.container.addLocked(eventFDs, ^uint64(0))
	e.container.addLocked(objects, -e.subscriptions)
}
