package httpapi

import (
	"net/http"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/volume"
)

func (c *call) volumeID() string { return c.PathValue("volumeID") }

func (s *Services) createVolume(c *call, body rest.NewVolume) error {
	record, err := s.Volumes.Create(c.Context(), c.project(), body.Name, body.SizeMB)
	if err != nil {
		return err
	}
	c.target, c.detail = record.ID, record.Name
	return c.reply(http.StatusCreated, s.describeVolumeAccess(record))
}

func (s *Services) listVolumes(c *call) error {
	records, err := s.Store.Volumes(c.Context(), c.project())
	return c.ok(describeAll(records, describeVolume), err)
}

func (s *Services) getVolume(c *call) error {
	record, err := s.Volumes.Get(c.Context(), c.project(), c.volumeID())
	return c.ok(s.describeVolumeAccess(record), err)
}

func (s *Services) deleteVolume(c *call) error {
	return c.done(s.Volumes.Delete(c.Context(), c.project(), c.volumeID()))
}

func (s *Services) volumeUsage(c *call) error {
	record, err := s.Volumes.Get(c.Context(), c.project(), c.volumeID())
	if err != nil {
		return err
	}
	lease, err := s.Volumes.Lease(c.Context(), record.ID, volume.Read)
	if err != nil {
		return err
	}
	defer lease.Release()
	used, free, err := lease.Files().Usage()
	return c.ok(rest.VolumeUsage{UsedBytes: used, FreeBytes: free}, err)
}

func describeVolume(record model.Volume) rest.Volume {
	return rest.Volume{VolumeID: record.ID, Name: record.Name, SizeMB: record.SizeMB, CreatedAt: record.CreatedAt}
}

func (s *Services) describeVolumeAccess(record model.Volume) rest.Volume {
	described := describeVolume(record)
	described.Token = s.Tokens.For(project.Volume, record.ID)
	return described
}

func describeMount(mount model.VolumeMount) rest.VolumeMount {
	return rest.VolumeMount{Name: mount.Name, Path: mount.Path}
}
