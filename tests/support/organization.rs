//! An organisation whose management account is a test's own.

use serde_json::{Value, json};

use super::{
    World,
    moto::{Account, encoded},
    text,
};

/// Organizations makes this role in each account that it creates.
pub const ACCESS_ROLE: &str = "OrganizationAccountAccessRole";

pub struct Organization {
    pub id: String,
    pub root: String,
    management: Account,
}

impl Organization {
    pub fn new(world: &World) -> Self {
        let mut organization = Self {
            id: String::new(),
            root: String::new(),
            management: world.aws.clone(),
        };
        let created = organization.call("CreateOrganization", json!({"FeatureSet": "ALL"}));
        organization.id = text(&created["Organization"]["Id"]).to_owned();
        organization.root =
            text(&organization.call("ListRoots", json!({}))["Roots"][0]["Id"]).to_owned();
        organization
    }

    pub fn call(&self, operation: &str, body: Value) -> Value {
        self.management.json(
            "organizations",
            &format!("AWSOrganizationsV20161128.{operation}"),
            body,
        )
    }

    pub fn add_unit(&self, parent: &str, name: &str) -> String {
        let created = self.call(
            "CreateOrganizationalUnit",
            json!({"ParentId": parent, "Name": name}),
        );
        text(&created["OrganizationalUnit"]["Id"]).to_owned()
    }

    pub fn add_account(&self, parent: &str) -> Account {
        let name = format!("account-{}", super::world::unique());
        let created = self.call(
            "CreateAccount",
            json!({"AccountName": name, "Email": format!("{name}@example.invalid")}),
        );
        let account = Account::with_id(text(&created["CreateAccountStatus"]["AccountId"]));
        self.move_account(&account, &self.root, parent);
        let administrator = "arn:aws:iam::aws:policy/AdministratorAccess";
        account.query(
            "iam",
            &format!("Action=AttachRolePolicy&RoleName={ACCESS_ROLE}&PolicyArn={administrator}"),
        );
        account
    }

    pub fn move_account(&self, account: &Account, from: &str, to: &str) {
        self.call(
            "MoveAccount",
            json!({"AccountId": account.id, "SourceParentId": from, "DestinationParentId": to}),
        );
    }
}

/// Returns accounts outside any organisation, each with a role of that name.
pub fn accounts_with_role(world: &World, count: usize, role_name: &str) -> Vec<Account> {
    let accounts: Vec<_> = (0..count)
        .map(|_| Account::new(300_000_000_000 + super::world::unique()))
        .collect();
    accounts
        .iter()
        .for_each(|account| add_role(world, account, role_name));
    accounts
}

/// The role trusts the test's own account.
pub fn add_role(world: &World, account: &Account, role_name: &str) {
    let management = format!("arn:aws:iam::{}:root", world.aws.id);
    let statement =
        json!({"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": management}});
    let trust = encoded(json!({"Version": "2012-10-17", "Statement": [statement]}));
    account.query(
        "iam",
        &format!("Action=CreateRole&RoleName={role_name}&AssumeRolePolicyDocument={trust}"),
    );
}

pub fn ids(accounts: &[Account]) -> Vec<&str> {
    accounts.iter().map(|account| account.id.as_str()).collect()
}
