package server

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"cubby/internal/service/policy"
)

const (
	maxConfigBytes = 1 << 20
	// profilesKey is the one key of the file that is no flag.
	profilesKey = "profiles"
)

func (c *Config) loadFile(path string, flags *pflag.FlagSet) error {
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("reading the configuration: %w", err)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err == nil && len(content) > maxConfigBytes {
		err = fmt.Errorf("it is over the limit of %d bytes", maxConfigBytes)
	}
	if err == nil {
		err = c.applySettings(content, flags)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// applySettings sets each flag that the file names, unless the command line or a variable has.
func (c *Config) applySettings(content []byte, flags *pflag.FlagSet) error {
	var document yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	var extra yaml.Node
	if err := decoder.Decode(&extra); !errors.Is(err, io.EOF) && (err != nil || extra.Content[0].Tag != "!!null") {
		return errors.Join(errors.New("a second document follows the settings: remove its ---"), err)
	}
	settings := document.Content[0]
	if settings.Kind != yaml.MappingNode && settings.Tag != "!!null" {
		return fmt.Errorf("line %d: expected settings, as name: value", settings.Line)
	}
	seen := map[*pflag.Flag]int{}
	profiles := &pflag.Flag{Name: profilesKey}
	for i := 0; i < len(settings.Content); i += 2 {
		key, value := settings.Content[i], settings.Content[i+1]
		flag := findSetting(flags, key.Value)
		if strings.EqualFold(key.Value, profilesKey) {
			flag = profiles
		}
		switch {
		case flag == nil:
			return fmt.Errorf("line %d: there is no setting %q; `cubby serve --help` lists them", key.Line, key.Value)
		case seen[flag] != 0:
			return fmt.Errorf("line %d: %s is already set on line %d", key.Line, flag.Name, seen[flag])
		}
		seen[flag] = key.Line
		if flag == profiles {
			var err error
			if c.Profiles, err = policy.Read(value); err != nil {
				return err
			}
		} else if !flag.Changed {
			if err := applySetting(flags, flag, value); err != nil {
				return fmt.Errorf("line %d: %w", value.Line, err)
			}
		}
	}
	return nil
}

// findSetting takes pool-size, pool_size and poolSize alike.
func findSetting(flags *pflag.FlagSet, key string) (found *pflag.Flag) {
	bare := strings.NewReplacer("-", "", "_", "")
	flags.VisitAll(func(flag *pflag.Flag) {
		if strings.EqualFold(bare.Replace(flag.Name), bare.Replace(key)) && isSetting(flag.Name) && flag.Name != "config" {
			found = flag
		}
	})
	return found
}

// applySetting takes a list as a flag that is repeated, and a mapping as one that is repeated with NAME=value.
func applySetting(flags *pflag.FlagSet, flag *pflag.Flag, value *yaml.Node) error {
	_, isList := flag.Value.(pflag.SliceValue)
	var texts []string
	var err error
	switch {
	case value.Tag == "!!null":
		return fmt.Errorf("%s has no value", flag.Name)
	case value.Kind == yaml.ScalarNode:
		texts = []string{value.Value}
	case value.Kind == yaml.SequenceNode && isList:
		err = value.Decode(&texts)
	case value.Kind == yaml.MappingNode && strings.HasPrefix(flag.Value.Type(), "stringTo"):
		var pairs map[string]string
		err = value.Decode(&pairs)
		for name, text := range pairs {
			texts = append(texts, name+"="+text)
		}
	default:
		return fmt.Errorf("%s does not take a value of this shape", flag.Name)
	}
	for _, text := range texts {
		err = errors.Join(err, flags.Set(flag.Name, text))
	}
	return err
}
