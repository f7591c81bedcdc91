package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
)

// A condition may declare what it tests, and nothing more: a change gets a line of its own.
func TestNoConditionChangesState(t *testing.T) {
	files := token.NewFileSet()
	err := filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, 0)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			var first ast.Stmt
			switch statement := node.(type) {
			case *ast.IfStmt:
				first = statement.Init
			case *ast.SwitchStmt:
				first = statement.Init
			}
			if assignment, is := first.(*ast.AssignStmt); first != nil && (!is || assignment.Tok != token.DEFINE) {
				t.Errorf("%s: move what comes before the semicolon to a line of its own", files.Position(first.Pos()))
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
